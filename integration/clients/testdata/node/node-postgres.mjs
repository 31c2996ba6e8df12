import { readFileSync } from 'node:fs'
import pg from 'pg'

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL })
const ids = Array.from({ length: 20 }, (_, i) => i + 1)
const show = ({ command, rowCount, rows }) => console.log(command, rowCount, JSON.stringify(rows))

await pool.query(readFileSync('schema.sql', 'utf8'))
await Promise.all(ids.map(id => pool.query('INSERT INTO accounts (id, name) VALUES ($1, $2)', [id, `account ${id}`])))
show(await pool.query(
  'INSERT INTO orders (account_id, item) SELECT * FROM unnest($1::int[], $2::text[]) RETURNING account_id',
  [ids, ids.map(id => `item ${id}`)],
))

for (const id of ids) {
  show(await pool.query({ name: 'by-key', text: 'SELECT * FROM accounts WHERE id = $1', values: [id] }))
}
show(await pool.query('UPDATE accounts SET tier = $1 WHERE id = ANY($2)', ['paid', [1, 2, 3, 4]]))
const batch = await pool.query('DELETE FROM accounts WHERE id = 19; DELETE FROM accounts WHERE id = 20; SELECT count(*) FROM orders')
batch.forEach(show)

const client = await pool.connect()
await client.query('BEGIN')
await client.query('UPDATE accounts SET balance = balance - 5 WHERE id = $1', [1])
await client.query('UPDATE accounts SET balance = balance + 1 WHERE id BETWEEN $1 AND $2', [2, 6])
show(await client.query('COMMIT'))

await client.query('BEGIN')
await client.query('UPDATE accounts SET balance = 0')
await client.query("INSERT INTO accounts (id, name) VALUES ($1, 'taken')", [2])
  .catch(error => console.log(error.code, error.constraint, error.detail))
show(await client.query('COMMIT'))
client.release()

show(await pool.query('SELECT a.*, item FROM accounts a JOIN orders o ON o.account_id = a.id ORDER BY a.id'))
await pool.end()
