"""The durable state of each call: one record, and the moves that it may make.

`record` has the states, `ledger` writes a move, `claim` holds a running call's lease, and `review` is what
people do. Nothing here knows about a call in progress, which is the job of `gate`.
"""
