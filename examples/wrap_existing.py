"""Put a model in front of a library's circulation code, without changing a line of that code."""

import functools

from toolrail import Executor, Registry, ToolCall, ToolContext


# The existing code. It knows nothing of tools.
class NoSuchBook(Exception):
    pass


def search_shelves(terms: list[str], branch: str, explain_query: bool = False) -> dict[str, int]:
    """Find titles and count their free copies.

    Args:
        terms: Words that the title must contain.
        branch: The branch to search.
        explain_query: Print the query plan.
    """
    shelves = {"harbour": {"Tide Tables": 2, "Knots and Tides": 0}, "hill": {"Alpine Flora": 1}}
    titles = shelves[branch].items()
    return {title: free for title, free in titles if all(term.lower() in title.lower() for term in terms)}


def late_fee(days_late, cents_per_day):
    """Work out the fee for a late return, in cents.

    :param int days_late: Days since the due date.
    :param int cents_per_day: The daily rate.
    """
    return max(days_late, 0) * cents_per_day


class LoanDesk:
    def __init__(self) -> None:
        self.loans: dict[str, str] = {}

    def lend(self, title: str, member: str) -> str:
        """Lend a book."""
        if title != "Tide Tables":
            raise NoSuchBook(f"No free copy of {title!r}.")
        self.loans[title] = member
        return "Due in 21 days."

    def loans_of(self, member: str) -> list[str]:
        """List the books on loan."""
        return [title for title, holder in self.loans.items() if holder == member]

    def wipe(self) -> None:
        self.loans.clear()


# The tools. Every option is given where the code is wrapped.
registry = Registry()
registry.wrap(
    search_shelves,
    description="Find the titles that can be borrowed now.",
    fixed={"branch": "harbour"},
    hide="explain_query",
    rename={"terms": "words"},
    result=lambda copies: [title for title, free in copies.items() if free],
    parallel_safe=True,
)
registry.wrap(late_fee, name="adult_fee", fixed={"cents_per_day": 30})
registry.wrap(functools.partial(late_fee, cents_per_day=5), name="child_fee")
registry.wrap_object(
    LoanDesk(),
    include=["lend", "loans_of"],
    prefix="desk_",
    inject={"member": lambda ctx: ctx.user},
    errors=NoSuchBook,
)


def main() -> None:
    for spec in registry:
        print(f"{spec.name}({', '.join(spec.json_schema()['properties'])}): {spec.description}")

    executor = Executor(registry)
    ctx = ToolContext(user="member-7")
    calls = [
        ToolCall("search_shelves", {"words": ["tide"]}),
        ToolCall("child_fee", {"days_late": 4}),
        ToolCall("desk_lend", {"title": "Knots and Tides"}),
        ToolCall("desk_lend", {"title": "Tide Tables", "member": "someone-else"}),
        ToolCall("desk_lend", {"title": "Tide Tables"}),
        ToolCall("desk_loans_of", {}),
    ]
    for call in calls:
        result = executor.call_sync(call, ctx)
        print(f"\n{call.name} {call.arguments}\n{result.status}: {result.text}")


if __name__ == "__main__":
    main()
