# Writes designs.json from the tables of tests/datasets.py, saved as CSV files in the working folder.
suppressMessages({
  library(fixest); library(geepack); library(sandwich); library(dlnm); library(brglm2); library(logistf)
  library(metafor); library(splines)
})
read <- function(name) read.csv(paste0(name, ".csv"), stringsAsFactors = TRUE)
roads <- read("Fatalities"); epil <- read("epil"); belts <- read("Seatbelts"); herds <- read("cbpp")
ships <- read("ships"); cities <- read("cities"); found <- list()
pin <- function(id, estimate, covariance, ...) {
  found[[id]] <<- list(estimate = unname(estimate), std_error = unname(sqrt(diag(covariance))), ...)
}

plain <- ssc(K.adj = FALSE)
absorbed <- function(id, formula, data, vcov = "iid", ssc = plain, ...) {
  m <- fepois(formula, data, glm.tol = 1e-12, fixef.tol = 1e-11, fixef.rm = "infinite_coef", notes = FALSE, ...)
  pin(id, coef(m), vcov(m, vcov, ssc = ssc), loglik = as.numeric(logLik(m)), n = nobs(m))
}
absorbed("two factors", fatal ~ beertax + unemp | state + year, roads, offset = ~ log(pop))
absorbed("two factors, cluster", fatal ~ beertax + unemp | state + year, roads, ~state, offset = ~ log(pop))
absorbed("two factors, sandwich", fatal ~ beertax + unemp | state + year, roads, "hetero",
         ssc(K.adj = FALSE, G.adj = FALSE), offset = ~ log(pop))
absorbed("strata", rare ~ pm + temp | city^month^weekday, cities)
absorbed("three factors", rare ~ pm + temp | city + month + weekday, cities)
m <- glm(y ~ V4 + I(period * lbase) + factor(subject), quasipoisson, subset(epil, ave(y, subject) > 0), epsilon = 1e-13)
pin("quasipoisson", coef(m)[2:3], vcov(m)[2:3, 2:3])

# geepack's errors lack the factor G / (G - 1).
gee <- function(id, formula, family, data, kind) {
  m <- geeglm(formula, family, data, id = id, waves = wave, corstr = kind, control = geese.control(1e-10, 200))
  clusters <- length(unique(data$id))
  pin(id, coef(m), vcov(m) * clusters / (clusters - 1), correlation = unname(m$geese$alpha))
}
uneven <- transform(epil, id = subject, wave = period)[(epil$subject * 3 + epil$period) %% 7 > 0, ]
for (kind in c("exchangeable", "ar1")) {
  gee(paste("poisson", kind), y ~ lbase + trt + V4, poisson, uneven, kind)
  gee(paste("binomial", kind), I(y > 4) ~ lbase + trt + V4, binomial, uneven, kind)
}

m <- glm(DriversKilled ~ law + PetrolPrice, poisson, belts, epsilon = 1e-13)
pin("hac", coef(m), NeweyWest(m, 4, prewhite = FALSE))
m <- lm(DriversKilled ~ law + PetrolPrice, belts)
pin("hac, least squares", coef(m), NeweyWest(m, 12, prewhite = FALSE))
m <- fepois(fatal ~ beertax + unemp | state, roads, glm.tol = 1e-12)
pin("hac, panel", coef(m), vcov(m, NW(2) ~ state + year, ssc = ssc(K.adj = FALSE, G.adj = FALSE)))

firth <- function(id, formula, family, data) {
  m <- glm(formula, family, data, method = "brglmFit", type = "MPL_Jeffreys", epsilon = 1e-12, maxit = 999)
  pin(id, coef(m), vcov(m))
}
firth("firth, poisson", incidents ~ type + offset(log_service), poisson, subset(ships, year < 70))
firth("firth, binomial", cbind(incidence, size - incidence) ~ factor(period), binomial, subset(herds, herd > 7))
m <- logistf(I(1 * (y > 12)) ~ I(1 * (lbase > 0)) + lage + V4, epil, plcontrol = logistpl.control(xconv = 1e-9))
found[["firth, profile"]] <- lapply(
  list(estimate = coef(m), conf_low = m$ci.lower, conf_high = m$ci.upper, p_value = m$prob), unname
)

basis <- ns(belts$PetrolPrice, df = 4)
found[["ns"]] <- unname(predict(basis, c(0.05, 0.09, 0.11, 0.2))[, ])

lagged <- function(own, ...) {
  cb <- crossbasis(own$temp, 7, argvar = list(fun = "ns", ...), arglag = list(fun = "ns", df = 3))
  list(cb = cb, m = glm(deaths ~ cb + ns(day, df = 5), poisson, own, epsilon = 1e-13))
}
one <- lagged(subset(cities, city == "a"), df = 3)
cb <- one$cb; p <- crosspred(cb, one$m, at = c(5, 25), cen = 18)
pin("cumulative", p$allfit, diag(p$allse^2))
pin("each lag", c(t(p$matfit)), diag(c(t(p$matse))^2))

reduced <- lapply(split(cities, cities$city), function(own) {
  one <- lagged(own, knots = 15, Boundary.knots = c(0, 30))
  cb <- one$cb
  crossreduce(cb, one$m, at = c(5, 25), cen = 18)
})
long <- data.frame(y = unlist(lapply(reduced, coef)), term = factor(1:2), city = rep(seq_along(reduced), each = 2))
m <- rma.mv(y, bldiag(lapply(reduced, vcov)), mods = ~ 0 + term, random = ~ term | city, struct = "UN", data = long)
basis <- reduced[[1]]$basis
pin("pooled", drop(basis %*% coef(m)), basis %*% vcov(m) %*% t(basis), q = m$QE)

lines <- sprintf('"%s": %s', names(found), sapply(found, jsonlite::toJSON, digits = I(11), auto_unbox = TRUE))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "designs.json")
