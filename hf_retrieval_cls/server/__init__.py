"""Private. `retrieval-cls serve`: the routes and the review page, over either kind of model."""
