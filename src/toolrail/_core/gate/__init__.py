"""The step that decides whether a call runs now, waits, or is answered from the ledger.

Start at `gate`. `approval` asks people, `repeats` handles a call that was made before, `claiming` runs a call
under a lease, and `recorder` writes how it ended.
"""
