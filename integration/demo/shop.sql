CREATE DATABASE shop;
USE shop;

CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL, country CHAR(2) NOT NULL, joined DATE NOT NULL);
CREATE TABLE products (sku VARCHAR(12) PRIMARY KEY, price DECIMAL(8,2) NOT NULL, in_stock BOOL NOT NULL);
CREATE TABLE orders (
  id BIGINT PRIMARY KEY, customer_id INT NOT NULL, sku VARCHAR(12) NOT NULL, amount DECIMAL(10,2) NOT NULL,
  status ENUM('new', 'paid', 'shipped') NOT NULL, created DATETIME NOT NULL
);

CREATE TEMPORARY TABLE numbers
WITH digits (d) AS (SELECT 0 UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4
  UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)
SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d AS n FROM digits a, digits b, digits c, digits e;

INSERT INTO customers
SELECT n, CONCAT('Customer ', n), ELT(1 + n % 5, 'DE', 'JP', 'BR', 'US', 'CN'), '2024-01-01' + INTERVAL n DAY FROM numbers WHERE n <= 500;
INSERT INTO products
SELECT CONCAT('SKU-', n), 1 + CRC32(n) % 9900 / 100, n % 7 > 0 FROM numbers WHERE n <= 100;
INSERT INTO orders
SELECT n, 1 + CRC32(n) % 500, CONCAT('SKU-', 1 + n * 37 % 100), 5 + CRC32(-n) % 20000 / 100, 1 + n % 2,
  '2025-01-01 08:00:00' + INTERVAL n * 47 MINUTE FROM numbers;
