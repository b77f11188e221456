"""The commands as Python functions. They join the stages and own threads and folders."""
