# Writes packages.json from the public data sets of tests/datasets.py, saved as CSV files in the working folder.
# Each likelihood is built from a package's own probabilities, maximised, and differentiated numerically.
# Where a package also fits the model, its log-likelihood must agree.
suppressMessages({library(gamlss); library(VGAM); library(glmmTMB); library(ordinal); library(pscl); library(flexmix)})
read <- function(name) read.csv(paste0(name, ".csv"), stringsAsFactors = TRUE)
bio <- read("bioChemists"); cbpp <- read("cbpp"); ships <- read("ships"); wine <- read("wine")
found <- list()

# Parameters are in the order of tidy(). Those in `logs` are positive, and fitted on the log scale.
pin <- function(id, loglik, start, logs = NULL, theirs = NULL) {
  natural <- function(p) replace(p, logs, exp(p[logs]))
  f <- function(p) tryCatch(-sum(loglik(natural(p))), error = function(e) Inf)
  p <- optim(replace(start, logs, log(start[logs])), f, method = "BFGS", control = list(reltol = 1e-14, maxit = 999))$par
  hessian <- function(p) numDeriv::hessian(function(step) f(p + step), 0 * p, method.args = list(eps = 0.01))
  for (i in 1:3) p <- p - solve(hessian(p), numDeriv::grad(f, p))
  stopifnot(is.null(theirs) || abs(f(p) + as.numeric(logLik(theirs))) < 1e-4)
  errors <- sqrt(diag(solve(hessian(p)))) * replace(rep(1, length(p)), logs, exp(p[logs]))
  found[[id]] <<- list(loglik = -f(p), estimate = unname(natural(p)), std_error = unname(errors))
}
packaged <- function(id, m, order, signs = 1) {
  found[[id]] <<- list(loglik = as.numeric(logLik(m)), estimate = unname(signs * coef(m)[order]),
                       std_error = unname(sqrt(diag(vcov(m)))[order]))
}
inflated <- function(y, pi, log_f) ifelse(y == 0, log(pi + (1 - pi) * exp(log_f)), log(1 - pi) + log_f)

y <- bio$art; X <- model.matrix(~ fem + I(ment / 10), bio); mu <- function(p) exp(drop(X %*% p)); b <- c(0.4, -0.2, 0.25)
counts <- art ~ fem + I(ment / 10)
pin("genpoisson2", function(p) dgenpois2(y, mu(p[1:3]), p[4], log = TRUE), c(b, 0.2), 4, vglm(counts, genpoisson2, bio))
mix <- function(w, ...) log(drop(cbind(...) %*% exp(c(0, w))) / sum(exp(c(0, w))))
best_of <- function(loglik, draw) {
  runs <- lapply(1:40, function(i) try(optim(draw(), function(p) -sum(loglik(p)), method = "BFGS"), silent = TRUE))
  runs <- Filter(is.list, runs)
  runs[[which.min(sapply(runs, `[[`, "value"))]]$par
}
set.seed(1)
quine <- read("quine"); Q <- model.matrix(~ Eth, quine); days <- quine$Days; mean_of <- function(p) exp(drop(Q %*% p))
three <- function(p) mix(p[7:8], dpois(days, mean_of(p[1:2])), dpois(days, mean_of(p[3:4])), dpois(days, mean_of(p[5:6])))
by_em <- stepFlexmix(Days ~ Eth, quine, k = 3, nrep = 40, model = FLXMRglm(family = "poisson"),
                     control = list(tolerance = 1e-12, iter.max = 2000), verbose = FALSE)
rank <- order(colMeans(Q) %*% parameters(by_em))
pin("poisson_mixture", three, c(parameters(by_em)[, rank], log(prior(by_em)[rank[-1]] / prior(by_em)[rank[1]])), theirs = by_em)
two <- function(p) mix(p[9], dNBI(y, mu(p[1:3]), p[7]), dNBI(y, mu(p[4:6]), p[8]))
p <- suppressWarnings(best_of(function(p) two(replace(p, 7:8, exp(p[7:8]))), function() c(b, b, -1, -1, 0) + rnorm(9, 0, 0.5)))
if (mean(X %*% (p[1:3] - p[4:6])) > 0) p <- c(p[c(4:6, 1:3, 8, 7)], -p[9])
pin("negbin_mixture", two, replace(p, 7:8, exp(p[7:8])), 7:8)

of_tmb <- function(id, m) {
  p <- m$fit$par; nu <- names(p) == "betadisp"
  pin(id, function(p) -m$obj$fn(replace(p, nu, -log(p[nu]))), replace(p, nu, exp(-p[nu])), which(nu), m)
}
of_tmb("truncated_compoisson", glmmTMB(Days ~ Eth, quine[quine$Days > 0, ], family = truncated_compois))
of_tmb("hurdle_compoisson", glmmTMB(Days ~ Eth, quine, family = truncated_compois, ziformula = ~1))
of_tmb("zi_compoisson", glmmTMB(brood3 ~ I(conc / 100), read("nitrofen"), family = compois, ziformula = ~1))

herds <- cbind(incidence, size - incidence) ~ period
P <- model.matrix(~ period, cbpp); k <- cbpp$incidence; n <- cbpp$size; chance <- function(p) plogis(drop(P %*% p[1:2]))
pin("binomial", function(p) dbinom(k, n, chance(p), log = TRUE), c(-1, 0), theirs = glm(herds, binomial, cbpp))
pin("betabinomial", function(p) dBB(k, chance(p), p[3], n, log = TRUE), c(-1, 0, 0.1), 3, glmmTMB(herds, cbpp, betabinomial))

# Each wrapper on each base. A density takes the counts, the linear predictor and the dispersion.
wrap <- function(base, y, X, Z, density, start, dispersion = NULL, wrappers = c("zi", "hurdle", "truncated")) for (wrapper in wrappers) {
  zero <- switch(wrapper, zi = seq_len(ncol(Z)), hurdle = 1); rows <- y > 0 | wrapper != "truncated"
  first <- c(start, if (wrapper == "zi") c(-1, -3)[zero] else -as.numeric(zero), dispersion)
  pin(paste0(wrapper, "_", base), function(p) {
    log_f <- function(y) density(y, drop(X %*% p[seq_along(start)]), p[length(p)])
    pi <- if (length(zero)) plogis(drop(Z[, zero, drop = FALSE] %*% p[length(start) + zero])) else 0
    (if (wrapper == "zi") inflated(y, pi, log_f(y)) else ifelse(y == 0, log(pi), log1p(-pi) + log_f(y) - log(-expm1(log_f(0 * y)))))[rows]
  }, first, if (length(dispersion)) length(first))
}
of_articles <- function(base, density, ...) wrap(base, y, X, X[, c(1, 3)], function(y, eta, a) density(y, exp(eta), a, log = TRUE), b, ...)
of_articles("pig", dPIG, 0.4)
of_articles("negbin1", dNBII, 0.7)
of_articles("genpoisson2", dgenpois2, 0.2)
of_articles("genpoisson", function(y, mu, delta, log) dgenpois1(y, mu, 1 / (1 - delta)^2, log), 0.2, c("hurdle", "truncated"))
of_articles("geometric", function(y, mu, a, log) dgeom(y, 1 / (1 + mu), log), NULL, c("hurdle", "truncated"))
nmes <- read("NMES1988"); V <- model.matrix(~ gender, nmes)
wrap("geometric", nmes$nvisits, V, V, function(y, eta, a) dgeom(y, plogis(-eta), TRUE), c(1.5, 0), NULL, "zi")
wrap("binomial", k, P, P[, 1, drop = FALSE], function(y, eta, a) dbinom(y, n, plogis(eta), TRUE), c(-1, 0))
wrap("betabinomial", nmes$school, V, V[, 1, drop = FALSE], function(y, eta, a) dBB(y, plogis(eta), a, 18, TRUE), c(0.3, 0), 0.1)
stopifnot(abs(found$zi_binomial$loglik - logLik(glmmTMB(herds, cbpp, binomial, ziformula = ~1))) < 1e-4)

m <- hurdle(incidents ~ I(year - 68) + offset(log(service)) | I(year - 68) + offset(log(service)), ships, zero.dist = "poisson")
rate <- function(p) ships$service * exp(p[1] + p[2] * (ships$year - 68)); hit <- ships$incidents
pin("cloglog hurdle", function(p) {
  ifelse(hit == 0, -rate(p[3:4]), log1p(-exp(-rate(p[3:4]))) + dgaitdpois(hit, rate(p[1:2]), truncate = 0, log = TRUE))
}, coef(m), theirs = m)

wine$grade <- ordered(wine$rating); tight <- list(gradTol = 1e-10)
for (link in c("probit", "cloglog")) packaged(link, clm(grade ~ temp + contact, data = wine, link = link, control = tight), c(5:6, 1:4))
packaged("nominal", clm(grade ~ temp, nominal = ~contact, data = wine, control = tight), c(9, 1, 5, 2, 6, 3, 7, 4, 8), c(1, rep(c(1, -1), 4)))
W <- model.matrix(~ temp + contact, wine)[, -1]
stopping <- function(curve) function(p) {
  stop <- cbind(curve(outer(-drop(W %*% p[1:2]), p[3:6], "+")), 1)
  log((stop * cbind(1, t(apply(1 - stop[, 1:4], 1, cumprod))))[cbind(1:72, wine$rating)])
}
pin("continuation_ratio", stopping(plogis), c(1, 1, -1, 1, 2, 3), theirs = vglm(grade ~ temp + contact, sratio(parallel = TRUE), wine))
pin("continuation_ratio cloglog", stopping(function(x) -expm1(-exp(x))), c(1, 1, -2, 0, 1, 2),
    theirs = vglm(grade ~ temp + contact, sratio("clogloglink", parallel = TRUE), wine))
top <- pmin(y, 3)
pin("zi_ordinal", function(p) {
  cuts <- c(-Inf, p[5:7], Inf); eta <- drop(X[, -1] %*% p[1:2])
  inflated(top, plogis(p[3] + p[4] * X[, 3]), log(plogis(cuts[top + 2] - eta) - plogis(cuts[top + 1] - eta)))
}, c(-0.3, 0.4, -1, -5, -0.9, 0.6, 1.6))
jsonlite::write_json(found, "packages.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
