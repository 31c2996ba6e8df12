import asyncio
import os
from pathlib import Path

import asyncpg


async def main():
    # The pool resets each connection that it takes back.
    async with asyncpg.create_pool(os.environ["DATABASE_URL"]) as pool:
        await pool.execute(Path("schema.sql").read_text())
        await pool.executemany(
            "INSERT INTO accounts (id, name) VALUES ($1, $2)",
            [(i, f"account {i}") for i in range(1, 21)],
        )
        orders = [(i, f"item {i}") for i in range(1, 21)]
        print(await pool.copy_records_to_table("orders", records=orders, columns=["account_id", "item"]))

        reads = (pool.fetchrow("SELECT * FROM accounts WHERE id = $1", i) for i in range(1, 21))
        print(*await asyncio.gather(*reads), sep="\n")
        print(await pool.execute("UPDATE accounts SET history = $1 WHERE id = ANY($2)", ["free", "paid"], [1, 2, 3, 4]))
        print(await pool.execute("DELETE FROM accounts WHERE id > $1", 18))

        async with pool.acquire() as conn:
            await transact(conn)
            await listen(conn)
            async with conn.transaction(isolation="repeatable_read", readonly=True):
                query = "SELECT a.*, item FROM accounts a JOIN orders o ON o.account_id = a.id ORDER BY a.id"
                async for row in conn.cursor(query, prefetch=7):
                    print(row)


async def transact(conn):
    async with conn.transaction():
        await conn.execute("UPDATE accounts SET balance = balance - 5 WHERE id = $1", 1)
        try:
            async with conn.transaction():
                await conn.execute("UPDATE accounts SET balance = 0")
                await conn.execute("INSERT INTO accounts (id, name) VALUES ($1, 'taken')", 2)
        except asyncpg.UniqueViolationError as error:
            print(error.constraint_name, error.detail)
        await conn.execute("UPDATE accounts SET balance = balance + 1 WHERE id BETWEEN $1 AND $2", 2, 6)


async def listen(conn):
    heard = asyncio.Queue()

    def listener(_conn, _pid, _channel, payload):
        heard.put_nowait(payload)

    await conn.add_listener("news", listener)
    await conn.execute("NOTIFY news, 'hello'")
    print(await asyncio.wait_for(heard.get(), 30))
    await conn.remove_listener("news", listener)


asyncio.run(main())
