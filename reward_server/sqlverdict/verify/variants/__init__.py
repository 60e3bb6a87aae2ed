"""Small generated databases on which a lucky match comes apart.

layout and sample (what is true of the real data) + reading (what gold asks) -> plan -> filling ->
search, which keeps the fillings that tell gold from its mutants. check runs a candidate on them.
"""
