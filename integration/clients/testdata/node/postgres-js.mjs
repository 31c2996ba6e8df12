import postgres from 'postgres'

const sql = postgres(process.env.DATABASE_URL)
const ids = Array.from({ length: 20 }, (_, i) => i + 1)
const show = result => console.log(result.command, result.count, JSON.stringify(result))

await sql.file('schema.sql')
show(await sql`INSERT INTO accounts ${sql(ids.map(id => ({ id, name: `account ${id}` })))} RETURNING id`)
// Statements in an array are pipelined.
await sql.begin(sql => ids.map(id => sql`INSERT INTO orders (account_id, item) VALUES (${id}, ${`item ${id}`})`))

// Not history: a connection parses only the array types that existed when it was opened.
const reads = await Promise.all(ids.map(id => sql`SELECT name, tier, balance FROM accounts WHERE id = ${id}`))
reads.forEach(show)
show(await sql`UPDATE accounts SET ${sql({ tier: 'paid' })} WHERE id IN ${sql([1, 2, 3, 4])}`)
show(await sql`DELETE FROM accounts WHERE id > ${18}`)

await sql.begin(async sql => {
  await sql`UPDATE accounts SET balance = balance - 5 WHERE id = ${1}`
  await sql.savepoint(async sql => {
    await sql`UPDATE accounts SET balance = 0`
    await sql`INSERT INTO accounts (id, name) VALUES (${2}, 'taken')`
  }).catch(error => console.log(error.code, error.constraint_name, error.detail))
  await sql`UPDATE accounts SET balance = balance + 1 WHERE id BETWEEN ${2} AND ${6}`
})

console.log(await new Promise(heard => sql.listen('news', heard, () => sql.notify('news', 'hello'))))

const everyone = sql`SELECT name, tier, balance, item FROM accounts a JOIN orders o ON o.account_id = a.id ORDER BY a.id`
for await (const rows of everyone.cursor(7)) {
  console.log(JSON.stringify(rows))
}
await sql.end()
