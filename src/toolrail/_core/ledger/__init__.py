"""The only durable state of a call: one record, and the moves that it may make.

Read `record` for the states, `ledger` for how a move is written, `claim` for a running call, and `review`
for what people do.
"""
