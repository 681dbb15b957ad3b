"""Everything that can be wrong with a fleet, in the same words from every command.

`table` lists the checks, each with its code and the commands that show it. The other files have
the checks by subject.
"""
