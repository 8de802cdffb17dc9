"""One engine fills every table of episodes. It knows no particular environment, policy or study.

episode     one episode as pure functions
program     those functions traced into a comparable program (tracing, fingerprint), and what it reads
tile        the compiled loop over lanes (shape, grid); scalarize and vector_math tune it for CPUs
job         a task with its table of rows; compiled runs one through tiles, and host through Python
runner      jobs' blocks on every core or device, and with cluster on every process
"""
