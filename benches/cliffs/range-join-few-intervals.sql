-- Each of many events takes the rate that was in force for its currency.
CREATE TABLE events AS SELECT value % 20 AS currency, value * 7919 % 1000003 AS at, CAST(value % 977 AS DOUBLE) AS amount FROM range(4000000);
CREATE TABLE rates AS SELECT value % 20 AS currency, value / 20 * 100000 AS since, value / 20 * 100000 + 99999 AS until, CAST(value AS DOUBLE) AS rate FROM range(200);
SELECT sum(amount * rate) FROM rates r JOIN events e ON r.currency = e.currency AND at BETWEEN since AND until;
