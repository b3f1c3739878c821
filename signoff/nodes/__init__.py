"""The graph's nodes. Each loads, decides, records and routes, and all that it knows comes from the journal."""
