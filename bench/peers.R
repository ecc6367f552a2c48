# Time one R peer on all cores: Rscript peers.R PEER WRAPPER BASE VARIANT FOLDER FITS ROWS CORES BUDGET
# It prints the seconds per fit, then a line for each fit that it had time for: its number, the log-likelihood,
# a slope and its standard error.
args <- commandArgs(TRUE)
peer <- args[1]; wrapper <- args[2]; base <- args[3]; variant <- args[4]
fits <- as.integer(args[6]); n <- as.integer(args[7]); cores <- min(as.integer(args[8]), fits); budget <- as.numeric(args[9])
zero_part <- wrapper %in% c("zi", "hurdle")
suppressWarnings(suppressMessages(library(peer, character.only = TRUE)))
options(warn = -1)

read <- function(name) {
  path <- file.path(args[5], name)
  if (!file.exists(path)) return(NULL)
  p <- file.size(path) / 8 / fits / n
  values <- array(readBin(path, "double", fits * n * p), c(p, n, fits))
  lapply(seq_len(fits), function(i) t(matrix(values[, , i], p)))
}
y <- read("y"); X <- read("X"); Z <- read("Z")
inputs <- lapply(seq_len(fits), function(i) {
  rows <- !is.na(y[[i]])
  d <- list(y = y[[i]][rows], X = X[[i]][rows, , drop = FALSE], Z = Z[[i]][rows, , drop = FALSE])
  if (base %in% c("ordinal", "continuation_ratio")) {
    d$y <- ordered(d$y)
    colnames(d$X) <- paste0("x", seq_len(ncol(d$X)))
    d$ones <- cbind("(Intercept)" = 1, d$X)
  }
  if (grepl("binomial", base)) d <- c(d, list(both = cbind(d$y, 13 - d$y), share = d$y / 13, trials = 13 + 0 * d$y))
  if (peer %in% c("fastglm", "pscl", "ordinal")) d else data.frame(lapply(Filter(length, d), function(v) if (is.matrix(v)) I(v) else v))
})

log_link <- poisson(); logit_link <- binomial()
if (peer == "fastglm") geometric_link <- negbin(1)
two_part <- y ~ 0 + X | 0 + Z
plain <- if (grepl("binomial", base)) unclass(both) ~ 0 + X else y ~ 0 + X
gamlss_name <- c(pig = "PIG", genpoisson2 = "GPO", betabinomial = "BB")[base]
# flexmix has no negative binomial, so it gets one in the way that its authors intend: a weighted fit for each M step.
if (peer == "flexmix") component <- FLXMRglm(family = "poisson")
if (base == "negbin_mixture") component@fit <- function(x, y, w, ...) {
  m <- MASS::glm.nb(y[, 1] ~ 0 + x, weights = w); mean_of <- function(x, ...) exp(x %*% coef(m))
  new("FLXcomponent", parameters = list(coef = coef(m)), df = ncol(x) + 1, predict = mean_of,
      logLik = function(x, y, ...) dnbinom(y, m$theta, mu = mean_of(x), log = TRUE))
}
fit <- switch(peer,
  fastglm = switch(if (zero_part) wrapper else base,
    poisson = function(d) with(fastglmPure(d$X, d$y, family = log_link, method = 2), c(NA, coefficients[2], se[2])),
    binomial = function(d) {
      with(fastglmPure(d$X, d$share, family = logit_link, weights = d$trials, method = 2), c(NA, coefficients[2], se[2]))
    },
    # A truncated geometric count, less one, is geometric.
    geometric = function(d) {
      with(fastglmPure(d$X, d$y - (wrapper != ""), family = geometric_link, method = 2), c(NA, coefficients[2], se[2]))
    },
    negbin = function(d) with(fastglm_nb(d$X, d$y), c(twologlik / 2, coefficients[2], se[2])),
    function(d) {
      m <- (if (wrapper == "hurdle") fastglm_hurdle else fastglm_zi)(two_part, d, dist = base, link = variant)
      c(m$loglik, m$coefficients$count[2], m$se$count[2])
    }),
  pscl = function(d) {
    m <- (if (wrapper == "hurdle") hurdle else zeroinfl)(two_part, d, dist = base, link = variant)
    c(m$loglik, m$coefficients$count[2], sqrt(m$vcov[2, 2]))
  },
  ordinal = function(d) {
    m <- if (variant == "nominal") clm.fit(d$y, d$ones[, -2], N = d$ones[, 1:2]) else clm.fit(d$y, d$ones, link = variant)
    c(m$logLik, m$beta[1], sqrt(m$vcov[names(m$beta)[1], names(m$beta)[1]]))
  },
  # No standard errors. A truncated family is a hurdle whose chance of a zero is held at nothing.
  gamlss = function(d) {
    name <- paste0(switch(wrapper, zi = "ZI", hurdle = , truncated = "ZA"), gamlss_name)
    m <- gamlss(plain, ~ 1, if (zero_part) ~ 0 + Z else ~ 1, family = get(name), data = d, trace = FALSE,
                nu.fix = wrapper == "truncated", nu.start = if (wrapper == "truncated") 1e-12)
    c(logLik(m), coef(m)[2], NA)
  },
  # Its probabilities, maximised by nlminb. No standard errors.
  gamlss.dist = function(d) {
    own <- seq_len(ncol(d$X)); density <- get(paste0("d", gamlss_name))
    loss <- function(p) {
      log_f <- function(y) density(y, exp(drop(d$X %*% p[own])), exp(p[max(own) + 1]), log = TRUE)
      zero <- if (zero_part) plogis(drop(d$Z %*% tail(p, ncol(d$Z)))) else 0
      rest <- log1p(-zero) + log_f(d$y) - if (wrapper == "zi") 0 else log(-expm1(log_f(0 * d$y)))
      -sum(ifelse(d$y > 0, rest, log(zero + (wrapper == "zi") * exp(rest))))
    }
    m <- nlminb(c(glm.fit(d$X, d$y, family = log_link)$coefficients, 0, if (zero_part) 0 * d$Z[1, ]), loss)
    c(-m$objective, m$par[2], NA)
  },
  glmmTMB = function(d) {
    name <- c(compoisson = "compois", negbin1 = "nbinom1", binomial = "binomial", betabinomial = "betabinomial")[base]
    m <- glmmTMB(plain, d, get(paste0(switch(wrapper, hurdle = , truncated = "truncated_"), name)), if (zero_part) ~ 0 + Z else ~ 0)
    c(logLik(m), fixef(m)$cond[2], sqrt(vcov(m)$cond[2, 2]))
  },
  VGAM = if (base == "continuation_ratio") function(d) {
    m <- vglm(y ~ X, sratio(parallel = TRUE), d)
    c(logLik(m), -coef(m)[nlevels(d$y)], sqrt(diag(vcov(m))[nlevels(d$y)]))
  } else function(d) {
    family <- get(switch(wrapper, truncated = paste0("pos", base), paste0(if (wrapper == "zi") "zi" else "za", base, "ff")))
    d$Z <- d$X[, 2]; d$X <- d$X[, -(1:2)]
    shared <- if (zero_part) list("(Intercept)" = diag(2), Z = diag(2), X = rbind(1, 0))
    m <- vglm(update(plain, . ~ Z + X), if (zero_part) family(zero = NULL) else family(), d, constraints = shared)
    slope <- 2 + zero_part
    c(logLik(m), coef(m)[slope], sqrt(diag(vcov(m))[slope]))
  },
  # One start, and no standard errors.
  flexmix = function(d) {
    m <- flexmix(y ~ 0 + X, d, k = 2, model = component, control = list(tolerance = 1e-8))
    c(logLik(m), parameters(m)[2, which.min(parameters(m)[1, ])], NA)
  }
)
safely <- function(d) tryCatch(fit(d), error = function(e) c(NA, NA, NA))
now <- function() as.numeric(Sys.time())

# Each worker times its own share, so that forking is not counted. The first pass warms up, and sets how many fits to do.
timed <- function(share) {
  began <- now(); done <- 0
  while (done < length(share) && (!done || now() - began < budget)) safely(inputs[[share[done <- done + 1]]])
  mine <- inputs[share[1:done]]; seconds <- Inf
  for (run in 1:(if (now() - began > 3 * budget) 1 else 3)) {
    began <- now(); results <- lapply(mine, safely); seconds <- min(seconds, now() - began)
  }
  list(rate = done / seconds, results = cbind(share[1:done] - 1, do.call(rbind, results)))
}
shares <- parallel::mclapply(parallel::splitIndices(fits, cores), timed, mc.cores = cores)
cat(1 / sum(sapply(shares, `[[`, "rate")), "\n")
write.table(do.call(rbind, lapply(shares, `[[`, "results")), row.names = FALSE, col.names = FALSE, na = "nan")
