"""Figures, the HTML report and files for MultiQC."""
