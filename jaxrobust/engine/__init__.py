"""One engine fills every table of episodes. It knows no particular environment, policy or study.

setup       what a call settles, and its jobs; cases and binding give their rows
episode     one episode as pure functions
program     those functions traced into a comparable program, and what it reads; purity checks them
tile        the compiled loop over lanes, laid out by tiling and bundles; cpu rewrites it for speed
job         a task with its table of rows; compiled runs one through tiles, and host through Python
runner      jobs' blocks on every core or device, and with cluster and team on every process
parts       finished blocks on disk; identity names a job there, and exported keeps its program
"""
