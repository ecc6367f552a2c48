# Time one R peer on all cores: Rscript peers.R PEER FAMILY FOLDER FITS ROWS CORES
# It prints the seconds, then a line for each fit: the log-likelihood, a slope and its standard error.
args <- commandArgs(TRUE)
peer <- args[1]; family <- args[2]; fits <- as.integer(args[4]); n <- as.integer(args[5]); cores <- as.integer(args[6])
suppressMessages(library(peer, character.only = TRUE))

read <- function(name, p) {
  path <- file.path(args[3], name)
  if (!file.exists(path)) return(NULL)
  values <- array(readBin(path, "double", fits * n * p), c(p, n, fits))
  lapply(seq_len(fits), function(i) t(matrix(values[, , i], p)))
}
y <- read("y", 1); X <- read("X", if (family == "ordinal") 3 else 4); Z <- read("Z", 2)
inputs <- lapply(seq_len(fits), function(i) {
  list(y = if (family == "ordinal") factor(y[[i]]) else drop(y[[i]]), X = X[[i]], Z = Z[[i]])
})

log_link <- poisson()
dist <- if (family == "zip") "poisson" else "negbin"
two_part <- y ~ 0 + X | 0 + Z
fit <- switch(paste(peer, family),
  "fastglm poisson" = function(d) {
    m <- fastglmPure(d$X, d$y, family = log_link, method = 2)
    c(NA, m$coefficients[2], m$se[2])
  },
  "fastglm negbin" = function(d) {
    m <- fastglm_nb(d$X, d$y)
    c(m$twologlik / 2, m$coefficients[2], m$se[2])
  },
  "fastglm zip" = , "fastglm zinb" = , "fastglm hurdle_negbin" = function(d) {
    m <- (if (family == "hurdle_negbin") fastglm_hurdle else fastglm_zi)(two_part, d, dist = dist)
    c(m$loglik, m$coefficients$count[2], m$se$count[2])
  },
  "pscl zip" = , "pscl zinb" = , "pscl hurdle_negbin" = function(d) {
    m <- (if (family == "hurdle_negbin") hurdle else zeroinfl)(two_part, d, dist = dist)
    c(m$loglik, m$coefficients$count[2], sqrt(m$vcov[2, 2]))
  },
  "ordinal ordinal" = function(d) {
    m <- clm.fit(d$y, cbind("(Intercept)" = 1, a = d$X[, 1], b = d$X[, 2], c = d$X[, 3]))
    c(m$logLik, m$beta[1], sqrt(m$vcov["a", "a"]))
  }
)

# Each worker times its own share, so that forking is not counted.
timed <- function(share) {
  mine <- inputs[share]
  seconds <- Inf
  for (run in 1:3) seconds <- min(seconds, system.time(results <- lapply(mine, fit))[["elapsed"]])
  list(seconds = seconds, results = do.call(rbind, results))
}
shares <- parallel::mclapply(parallel::splitIndices(fits, cores), timed, mc.cores = cores)
cat(max(sapply(shares, `[[`, "seconds")), "\n")
write.table(do.call(rbind, lapply(shares, `[[`, "results")), row.names = FALSE, col.names = FALSE, na = "nan")
