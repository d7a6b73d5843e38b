"""One kernel for each instruction. Each takes (instruction, frame, precision, task, tasks) and does its task's share.

No result depends on the other rows, or on how the work was shared.
"""
