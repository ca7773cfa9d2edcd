-- name: demo_shop
CREATE DATABASE shop;
CREATE TABLE shop.customers (
  id   INT         NOT NULL PRIMARY KEY,
  name VARCHAR(40) NOT NULL
);
CREATE TABLE shop.orders (
  id          INT                 NOT NULL PRIMARY KEY,
  customer_id INT                 NOT NULL,
  status      ENUM('new', 'paid') NOT NULL DEFAULT 'new',
  FOREIGN KEY (customer_id) REFERENCES shop.customers (id) ON DELETE CASCADE
);
CREATE TABLE shop.order_items (
  id       INT           NOT NULL PRIMARY KEY AUTO_INCREMENT,
  order_id INT           NOT NULL,
  product  VARCHAR(40)   NOT NULL,
  price    DECIMAL(8, 2) NOT NULL,
  FOREIGN KEY (order_id) REFERENCES shop.orders (id) ON DELETE CASCADE
);
INSERT INTO shop.customers VALUES (1, 'Ada'), (2, 'Bram');
INSERT INTO shop.orders VALUES (1, 1, 'paid'), (2, 2, 'paid');
INSERT INTO shop.order_items (order_id, product, price)
VALUES (1, 'kettle', 34.90), (1, 'sencha', 12.40), (1, 'mug', 7.50), (2, 'teapot', 21.00), (2, 'sencha', 12.40);
CREATE DATABASE copy;
CREATE USER reader IDENTIFIED BY {password}, writer IDENTIFIED BY {password};
GRANT SELECT ON shop.* TO reader;
GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER ON copy.* TO writer

-- name: demo_order
BEGIN;
INSERT INTO shop.customers VALUES ({id}, {name});
INSERT INTO shop.orders (id, customer_id) VALUES ({id}, {id});
INSERT INTO shop.order_items (order_id, product, price) VALUES ({id}, 'teapot', 21.00), ({id}, 'mug', 7.50);
COMMIT

-- name: demo_pay
UPDATE shop.orders SET status = 'paid' WHERE id = {id}

-- name: demo_leave
DELETE FROM shop.customers WHERE id = {id}

-- name: demo_rows
SELECT * FROM {table} ORDER BY id DESC LIMIT 1000
