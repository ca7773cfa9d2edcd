-- name: demo_shop
CREATE DATABASE shop;
CREATE TABLE shop.orders (
  id         INT           NOT NULL PRIMARY KEY,
  product    VARCHAR(40)   NOT NULL,
  price      DECIMAL(8, 2) NOT NULL,
  status     VARCHAR(16)   NOT NULL DEFAULT 'new',
  updated_at DATETIME(6)   NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
  KEY (updated_at, id)
)
