"""Filters in plain Python, one record at a time, and random records and filters."""

import operator
from datetime import UTC, date, datetime, timedelta

ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
DAY = date(2024, 1, 1)
VALUES = {
    "tenant": ["a", "b", "B", "", "é", "a b", "1"],
    "year": [-1, 0, 1, 1.0, 1.5, 2020, 2**53, 2**53 + 1, float(2**53), 2**64 - 1, float("inf")],
    "draft": [True, False],
    "day": [DAY, DAY + timedelta(1), datetime(2024, 1, 1), datetime(2024, 1, 1, 12, tzinfo=UTC)],
    "mixed": [True, False, 0, 1, "1", "x", DAY, 2.5],
}
TAGS = ["x", "y", 1, True, DAY]


def tagged(value):
    if value is None or value != value:
        return None
    if isinstance(value, date):
        time = (
            value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        )
        return "date", time if time.tzinfo else time.replace(tzinfo=UTC)
    return "number" if type(value) in (int, float) else type(value).__name__, value


def holds(value, test):
    def one(name, operand):
        own = tagged(value)
        if name in ORDERS:
            other = tagged(operand)
            return own is not None and own[0] == other[0] and ORDERS[name](own[1], other[1])
        return {
            "$eq": lambda: own == tagged(operand),
            "$ne": lambda: own != tagged(operand),
            "$in": lambda: own in map(tagged, operand),
            "$nin": lambda: own not in map(tagged, operand),
            "$exists": lambda: (own is not None) == operand,
            "$contains": lambda: isinstance(value, list) and tagged(operand) in map(tagged, value),
            "$not": lambda: not holds(value, operand),
        }[name]()

    return all(one(*item) for item in test.items()) if isinstance(test, dict) else one("$eq", test)


def matches(fields, where):
    def one(name, test):
        if name == "$not":
            return not matches(fields, test)
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(matches(fields, part) for part in test)
        return holds(fields.get(name), test)

    return all(one(*item) for item in (where or {}).items())


def every_kind():
    """Records after which any random filter is allowed."""
    return [{name: value, "tags": []} for name, own in VALUES.items() for value in own]


def random_fields(random):
    choices = VALUES | {"tags": [random.sample(TAGS, random.randrange(4))]}
    return {
        name: random.choice([*own, None]) for name, own in choices.items() if random.random() < 0.8
    }


def random_filter(random, depth=2):
    def entry():
        if depth and random.random() < 0.3:
            parts = [random_filter(random, depth - 1) for _ in range(random.randrange(4))]
            negated = random_filter(random, depth - 1)
            return random.choice([("$and", parts), ("$or", parts), ("$not", negated)])
        if random.random() < 0.15:
            return "tags", random.choice([{"$contains": random.choice(TAGS)}, None])
        name, own = random.choice(list(VALUES.items()))
        test = random.choice(
            [
                random.choice([*own, None]),
                {random.choice(["$eq", "$ne"]): random.choice([*own, None])},
                {order: random.choice(own) for order in random.sample(list(ORDERS), 2)},
                {random.choice(list(ORDERS)): random.choice(own)},
                {
                    random.choice(["$in", "$nin"]): random.choices(
                        [*own, None], k=random.randrange(30)
                    )
                },
                {"$exists": random.random() < 0.5},
            ]
        )
        return name, {"$not": test} if random.random() < 0.1 else test

    return dict(entry() for _ in range(random.randint(1, 2)))
