"""Reads with known answers. Nothing here shares code with the aligner or the caller.

`design.design_run` lays out libraries, `library.Sequencing` reads one, and `scoring.score`
compares calls with its truth. `pipeline.simulate` writes them to files.
"""
