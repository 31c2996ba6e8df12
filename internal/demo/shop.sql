CREATE TABLE countries (
    code char(2) PRIMARY KEY,
    name text NOT NULL
);

CREATE TABLE accounts (
    id      bigint PRIMARY KEY,
    name    text NOT NULL,
    country char(2) REFERENCES countries,
    balance numeric(12, 2) NOT NULL DEFAULT 0
);

CREATE TABLE products (
    id    int PRIMARY KEY,
    name  text NOT NULL,
    price numeric(8, 2) NOT NULL
);

CREATE TABLE orders (
    account_id bigint REFERENCES accounts ON DELETE CASCADE,
    id         int,
    product_id int NOT NULL,
    quantity   int NOT NULL,
    placed     date NOT NULL DEFAULT current_date,
    PRIMARY KEY (account_id, id)
);

INSERT INTO countries
VALUES ('BR', 'Brazil'), ('DE', 'Germany'), ('IN', 'India'), ('JP', 'Japan'), ('US', 'United States');

INSERT INTO accounts
SELECT i,
       (ARRAY['Ada', 'Bruno', 'Chiyo', 'Dev', 'Émile', 'Farah', 'Grace'])[i % 7 + 1] || ' ' || i,
       (ARRAY['BR', 'DE', 'IN', 'JP', 'US'])[i * i % 97 % 5 + 1],
       i * 7919 % 100000 / 100.0
FROM generate_series(1, 1000) AS i;

INSERT INTO products
SELECT i,
       (ARRAY['Red', 'Green', 'Blue', 'Black', 'White'])[i % 5 + 1] || ' ' ||
       (ARRAY['kettle', 'lamp', 'chair', 'clock', 'mug', 'rug', 'vase', 'desk'])[i % 8 + 1],
       i * 37 % 90 + 4.99
FROM generate_series(1, 40) AS i;

INSERT INTO orders
SELECT account, n, (account * account + n * 7) % 101 % 40 + 1, n % 3 + 1, date '2026-01-01' + (account + n * 31) % 365
FROM generate_series(1, 1000) AS account, generate_series(1, account % 9) AS n;
