"""The processes that run SQL, and the pool that feeds them."""
