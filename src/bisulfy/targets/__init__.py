"""What reads are aligned to: loci, amplicons, primers and sites."""
