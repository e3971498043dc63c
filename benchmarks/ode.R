# The ODE workload in rxode2. Reads the effects that ode.py wrote, and writes back the seconds and the solutions.
suppressMessages(library(rxode2))
arguments <- commandArgs(trailingOnly = TRUE)
effects <- read.csv(file.path(arguments[1], "effects.csv"))
model <- rxode2({
  concentration <- central / (40 * exp(eta_volume))
  d/dt(depot) <- -1.5 * exp(eta_absorption) * depot
  d/dt(central) <- 1.5 * exp(eta_absorption) * depot - 6 * exp(eta_clearance) * concentration
  d/dt(marker) <- 0.3 * (1 - concentration / (1 + concentration) - marker)
  d/dt(H) <- 0.01 * exp(2 * (1 - marker))
  depot(0) <- 100
  marker(0) <- 1
})
events <- et(seq(0, 28, length.out = as.integer(arguments[2])))
solve <- function(method, rtol) {
  rxSolve(model, effects, events, method = method, rtol = rtol, atol = rtol / 100, cores = as.integer(arguments[3]),
          returnType = "data.frame")
}
# dop853 takes four times as long on this model, at every tolerance.
runs <- expand.grid(method = "liblsoda", rtol = 10^-(4:8), stringsAsFactors = FALSE)
for (row in seq_len(nrow(runs))) {
  runs$seconds[row] <- median(replicate(3, system.time(solution <<- solve(runs$method[row], runs$rtol[row]))[["elapsed"]]))
  writeBin(solution$H, file.path(arguments[1], paste0(row - 1, ".bin")))
}
write.csv(runs, file.path(arguments[1], "runs.csv"), row.names = FALSE)
