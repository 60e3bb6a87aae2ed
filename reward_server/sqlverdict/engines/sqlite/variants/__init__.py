"""Small generated databases on which a lucky match comes apart.

profile (what is true of the real data: layout, sample, formulas) + analysis (what gold asks) ->
plan -> domains and aims (the values to draw from) -> drawing and population -> search, which
keeps those that tell gold from its mutants. store caches them, and check runs a candidate on them.
"""
