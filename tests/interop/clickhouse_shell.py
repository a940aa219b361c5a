"""Runs SQL in ClickHouse. Each line in is a JSON string, and each line out a JSON object."""

import json
import sys

from chdb import session

with session.Session(sys.argv[1]) as clickhouse:
    for line in sys.stdin:
        try:
            answer = {"text": str(clickhouse.query(json.loads(line), "TabSeparated"))}
        except RuntimeError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)
