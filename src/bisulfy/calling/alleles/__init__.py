"""Finds heterozygous variants in the molecules, and compares the methylation of their alleles."""
