CREATE TYPE tier AS ENUM ('free', 'paid');
CREATE TABLE accounts (
    id      int PRIMARY KEY,
    name    text NOT NULL,
    tier    tier NOT NULL DEFAULT 'free',
    balance numeric(10, 2) NOT NULL DEFAULT 100
);
CREATE TABLE orders (
    account_id int REFERENCES accounts ON DELETE CASCADE,
    id         bigserial,
    item       text,
    PRIMARY KEY (account_id, id)
);
ALTER TABLE accounts ADD COLUMN history tier[] DEFAULT '{free}';
CREATE INDEX ON orders (item);
