"""The formats of `export`, each with the ending of its files."""

SITE_FORMATS = {
    "matrix": ".tsv",
    "depth-matrix": ".tsv",
    "cov": ".cov",
    "cpg-report": ".CpG_report.txt",
    "bedgraph": ".bedGraph",
    "bedmethyl": ".bedMethyl",
    "methylkit": ".methylKit",
}
FLANK_FORMATS = {"arff": ".arff", "fasta": ".fa"}
FORMATS = SITE_FORMATS | FLANK_FORMATS
