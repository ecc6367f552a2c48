# The peers of designs.py. Its arguments: a file of columns, the peer, the cores, the rows and the columns' names.
a <- commandArgs(TRUE); cores <- as.integer(a[3]); rows <- as.integer(a[4]); names <- a[-(1:4)]
data <- as.data.frame(matrix(readBin(a[1], "double", rows * length(names)), rows, dimnames = list(NULL, names)))
formula <- y ~ x1 + x2 + x3

absorbed <- function(formula, threads = 1) function(own) {
  fixest::coeftable(fixest::fepois(formula, own, vcov = "iid", nthreads = threads, notes = FALSE))["x1", 1]
}
# geese is geepack's quickest entry to take a formula.
gee <- function(kind, cluster) function(own) {
  own$cluster <- own[[cluster]]
  geepack::geese(formula, id = cluster, data = own, family = poisson, corstr = kind)$beta[["x1"]]
}
one <- switch(a[2],
  "fixest" = absorbed(y ~ x1 + x2 + x3 | a),
  "fixest by site" = absorbed(y ~ x1 + x2 + x3 | site),
  "fixest crossed" = absorbed(y ~ x1 + x2 + x3 | site + b),
  "fixest large" = absorbed(y ~ x1 + x2 + x3 | a + b, cores),
  "exchangeable" = gee("exchangeable", "a"),
  "ar1" = gee("ar1", "a"),
  "by site" = gee("exchangeable", "site"),
  "brglm2" = function(own) coef(summary(glm(formula, poisson, own, method = brglm2::brglmFit)))["x1", 1],
  "logistf" = function(own) coef(logistf::logistf(formula, own))[["x1"]]
)
parts <- if (is.null(data$id)) list(data) else split(data, data$id)
if (length(parts) > 1) invisible(one(parts[[1]]))
spent <- replicate(2, system.time(found <<- unlist(parallel::mclapply(parts, one, mc.cores = cores)))[["elapsed"]])
cat(min(spent), format(found, digits = 12))
