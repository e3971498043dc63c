# R's vpc on the files that tables.py writes. Arguments: the task, the two files, and where to save the table.
suppressMessages(library(vpc))
arguments <- commandArgs(TRUE)
edges <- c(0, 0.75, 1.5, 3, 6, 10, 18, 40)
if (arguments[1] == "events") {
  obs <- read.csv(arguments[2])
  sim <- read.csv(arguments[3])
  seconds <- system.time(result <- vpc_tte(sim, obs, ci = c(0.05, 0.95), vpcdb = TRUE))[["elapsed"]]
  table <- result$sim_km[, c("bin_max", "qmin", "qmed", "qmax")]
} else {
  obs <- read_table_nm(arguments[2])
  sim <- read_table_nm(arguments[3])
  sim$sim <- rep(seq_len(nrow(sim) / nrow(obs)), each = nrow(obs))  # vpc is far slower if it must infer this.
  run <- function() {
    vpc(sim = sim, obs = obs, sim_cols = list(sim = "sim"), bins = edges, ci = c(0.025, 0.975), vpcdb = TRUE)
  }
  seconds <- system.time(result <- run())[["elapsed"]]
  if (arguments[1] == "warm") seconds <- min(seconds, system.time(run())[["elapsed"]])
  table <- result$vpc_dat[, paste0(rep(c("q5", "q50", "q95"), each = 3), c(".low", ".med", ".up"))]
}
write.csv(cbind(table, seconds = seconds), arguments[4], row.names = FALSE)
