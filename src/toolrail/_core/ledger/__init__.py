"""The durable state of each call: one record, and its state transitions, called moves.

`record` has the states, `ledger` writes a move, `claim` holds a running call's lease, and `review` is the API
for people. The logic of a call in progress is in `gate`.
"""
