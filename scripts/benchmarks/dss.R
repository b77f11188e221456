# Runs DSS on tables of pos, each sample's methylated calls, and then each sample's depth.
#
#   Rscript dss.R METHOD[,METHOD] COUNTS...
#
# Samples whose column starts with "case" are set against the rest. A METHOD is wald (DMLtest), glm
# (DMLfit.multiFactor), or regions (DMLtest with smoothing, then callDMR, both at their defaults).
# The results for a/b.csv go to b.csv.METHOD in the working folder. The last thing printed is the
# CPU seconds of the last test alone, without starting R, reading or writing.
suppressMessages(library(DSS))

wald <- function(study, is_case, smoothing = FALSE) {
  names <- sampleNames(study)
  DMLtest(study, names[is_case], names[!is_case], smoothing = smoothing, ncores = 1)
}
methods <- list(
  wald = function(study, is_case) with(wald(study, is_case), data.frame(pos, p = pval)),
  glm = function(study, is_case) {
    fit <- DMLfit.multiFactor(study, data.frame(case = as.numeric(is_case)), ~case)
    with(DMLtest.multiFactor(fit, coef = "case"), data.frame(pos, p = pvals))
  },
  regions = function(study, is_case) {
    with(callDMR(wald(study, is_case, TRUE)), data.frame(start, end, difference = diff.Methy))
  }
)

arguments <- commandArgs(trailingOnly = TRUE)
for (path in arguments[-1]) {
  counts <- as.matrix(data.table::fread(path))
  samples <- seq_len((ncol(counts) - 1) / 2)
  study <- BSseq(
    chr = rep("chr1", nrow(counts)), pos = counts[, 1], sampleNames = paste0("s", samples),
    M = unname(counts[, 1 + samples]), Cov = unname(counts[, 1 + length(samples) + samples])
  )
  is_case <- startsWith(colnames(counts)[1 + samples], "case")
  for (method in strsplit(arguments[1], ",")[[1]]) {
    seconds <- system.time(capture.output(found <- methods[[method]](study, is_case)))
    data.table::fwrite(found, paste0(basename(path), ".", method), scipen = 12)
    message(seconds[["user.self"]] + seconds[["sys.self"]])
  }
}
