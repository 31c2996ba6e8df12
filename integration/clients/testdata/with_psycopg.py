import os
from pathlib import Path

import psycopg

with psycopg.connect(os.environ["DATABASE_URL"]) as conn:
    conn.execute(Path("schema.sql").read_text())
    conn.commit()

    cursor = conn.cursor()
    cursor.executemany(
        "INSERT INTO accounts (id, name) VALUES (%s, %s)",
        [(i, f"account {i}") for i in range(1, 21)],
    )
    with cursor.copy("COPY orders (account_id, item) FROM STDIN") as copy:
        for i in range(1, 21):
            copy.write_row((i, f"item\t{i}"))
    conn.commit()

    # psycopg prepares a statement on its sixth run, and deallocates after a rollback.
    for i in range(1, 10):
        print(conn.execute("SELECT * FROM accounts WHERE id = %s", [i]).fetchone())
        conn.commit()
    print(conn.execute("DELETE FROM accounts").rowcount)
    conn.rollback()

    with conn.pipeline():
        updated = conn.execute("UPDATE accounts SET tier = %s WHERE id = ANY(%s)", ["paid", [1, 2, 3, 4]])
        deleted = conn.execute("DELETE FROM accounts WHERE id > %s", [18])
        totals = conn.execute("SELECT count(*), sum(balance) FROM accounts", binary=True)
    print(updated.rowcount, deleted.rowcount, totals.fetchone())
    conn.commit()

    with conn.transaction():
        conn.execute("UPDATE accounts SET balance = balance - 5 WHERE id = %s", [1])
        try:
            with conn.transaction():
                conn.execute("UPDATE accounts SET balance = 0")
                conn.execute("INSERT INTO accounts (id, name) VALUES (%s, 'taken')", [2])
        except psycopg.errors.UniqueViolation as error:
            print(error.diag.constraint_name, error.diag.message_detail)
        conn.execute("UPDATE accounts SET balance = balance + 1 WHERE id BETWEEN %s AND %s", [2, 6])

    with conn.cursor("everyone") as server_side:
        server_side.itersize = 7
        server_side.execute(
            "SELECT a.*, item FROM accounts a JOIN orders o ON o.account_id = a.id WHERE a.id > %s ORDER BY a.id", [0]
        )
        print(*server_side, sep="\n")
