"""Sample tasks and their generator. A regular package, so no installed `data` can shadow it."""
