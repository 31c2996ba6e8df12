SELECT ALL a, b AS "Select", t.*, (t).x, (f(1)).*, $1[1], a[1:2], a[:2], a[1:], (a[1]).b, (a).b[1], ((a).b).c, (a[1])[2] FROM ONLY t
SELECT DISTINCT ON (a, b) a FROM t ORDER BY a DESC NULLS LAST, b USING OPERATOR(pg_catalog.<) NULLS FIRST, c COLLATE "C" ASC
SELECT a FROM t GROUP BY DISTINCT ROLLUP (a, (b, c)), CUBE (a), GROUPING SETS ((), a, (a, b)), () HAVING grouping(a, b) > 0
SELECT a FROM t LIMIT ALL OFFSET 1 + 2
SELECT a FROM t ORDER BY a OFFSET $1 ROWS FETCH FIRST ($2::int + 1) ROWS WITH TIES
SELECT a FROM t ORDER BY a FETCH FIRST ROW ONLY
SELECT a FROM t OFFSET 3
SELECT a FROM t, u FOR NO KEY UPDATE OF t, u NOWAIT FOR KEY SHARE SKIP LOCKED FOR SHARE OF "T"
(SELECT 1 ORDER BY 1 LIMIT 1) UNION (SELECT 2 EXCEPT ALL SELECT 3) INTERSECT (WITH w AS (SELECT 4) TABLE w) ORDER BY 1
(SELECT 1 UNION SELECT 2) INTERSECT (SELECT 3 FROM t FOR UPDATE) UNION ALL (VALUES (1), (2) LIMIT 1)
WITH RECURSIVE r (n) AS NOT MATERIALIZED (SELECT 1 UNION ALL SELECT n FROM r) SEARCH DEPTH FIRST BY n SET o CYCLE n SET c USING p TABLE r
WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n FROM r) SEARCH BREADTH FIRST BY n SET o CYCLE n SET c TO 'y' DEFAULT 'n' USING p TABLE r
SELECT * FROM a NATURAL FULL JOIN b CROSS JOIN c LEFT JOIN (d JOIN e USING (x) AS u) ON true, (f JOIN g ON f.x) j (y)
SELECT * FROM a JOIN (b CROSS JOIN c) ON true CROSS JOIN (d LEFT JOIN e ON true) NATURAL JOIN (f CROSS JOIN g)
SELECT * FROM t TABLESAMPLE bernoulli (10) REPEATABLE (1), LATERAL f(t.a) WITH ORDINALITY x (a, n), g() AS (a int, "B" text COLLATE "C")
SELECT * FROM ROWS FROM (f() AS (a int), g()) r, h() x (a int), unnest(a, b), current_date, coalesce(1, 2) c, CAST(1 AS text) d, (SELECT 1)
SELECT * FROM xmltable(XMLNAMESPACES('u' AS n), '/a' PASSING x COLUMNS i FOR ORDINALITY, b int PATH 'b' DEFAULT 1 NOT NULL) t
SELECT xmlelement(NAME a, xmlattributes(1 AS b), 'c'), xmlforest(a, b AS c), xmlparse(DOCUMENT x), xmlserialize(CONTENT x AS text), x IS DOCUMENT, xmlexists('a' PASSING x), xmlconcat(a, b), xmlpi(NAME a, 'b')
SELECT count(*) FILTER (WHERE a), f(DISTINCT a ORDER BY b), p(0.5) WITHIN GROUP (ORDER BY a), g(VARIADIC a), h(x => 1), "Select"(1), s."F"(), left(a, 1)
SELECT f() OVER w, f() OVER (w ORDER BY a), f() OVER (), f() OVER "W" FROM t WINDOW w AS (PARTITION BY a), "W" AS (w), x AS ("W")
SELECT f() OVER (ORDER BY a ROWS 1 + 1 PRECEDING), f() OVER (RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING EXCLUDE TIES), f() OVER (GROUPS BETWEEN 1 FOLLOWING AND 2 FOLLOWING EXCLUDE GROUP), f() OVER (RANGE UNBOUNDED PRECEDING)
SELECT a - (b - c), -(-a), - a ^ 2, (a = b) = c, NOT (a AND b), a AND (b OR c), a OR (b OR c), a AND (b AND c), NOT NOT a, (NOT a) = b, @ a, a OPERATOR(s.+) b, (-1)::text, -1::text, 1e10, -.5
SELECT a NOT BETWEEN SYMMETRIC (b AND c) AND d, a NOT ILIKE b || c ESCAPE d, a NOT SIMILAR TO b || c ESCAPE d, a LIKE ANY (b), a NOT LIKE ALL (SELECT 1), a !~~ b, a ~~* ANY (b)
SELECT a IS NOT DISTINCT FROM (b IS NULL), nullif(a + 1, b), a NOT IN (1, b IS NULL), (a, b) IN (SELECT 1, 2), a NOT IN (SELECT 1), a = ANY (SELECT 1), (a, b) < (SELECT 1, 2), a IS NOT UNKNOWN, a ISNULL
SELECT a = ANY ((SELECT b)::int[]), (SELECT a)[1], ARRAY(SELECT 1), ARRAY[[1], [2]], ARRAY[]::int[], ROW(), ROW(a), EXISTS (SELECT), CASE a WHEN 1 THEN 2 END, (CASE WHEN a THEN b END)[1], greatest(a, b)
SELECT a::int[3][], a::s."T"(1, 'x'), a::"char", a::bit, a::varbit(2), a::char, a::character varying(3), a::double precision, a::timestamp(1) with time zone, a::time(0), a::numeric(3, -1), a::"numeric", a::interval(2), a::interval year to month, a::interval minute to second(1), 't'::boolean, point '(1,2)'
SELECT current_timestamp(1), localtime, current_user, session_user, user, current_schema, current_catalog, system_user, collation for (a), a IS NOT NFC NORMALIZED, a AT TIME ZONE b || c, trim(LEADING FROM a), substring(a SIMILAR b ESCAPE c), treat(a AS int)
SELECT 'it''s', E'\\\n', x'1F', b'', '', "a""b", 0x1F, 1_000, 99999999999999999999, "user", s."table".c FROM s."table", d.s.t
INSERT INTO t AS x (a, b[1], c.d) OVERRIDING SYSTEM VALUE VALUES (DEFAULT, 1, now()) ON CONFLICT ((a + 1), b COLLATE "C") WHERE a DO UPDATE SET (a, b) = ROW(1, 2), (c, d) = (SELECT 1, 2) WHERE true RETURNING *, a AS b
WITH d AS (DELETE FROM ONLY t x USING u WHERE CURRENT OF c RETURNING a) UPDATE t SET a[1] = DEFAULT FROM d RETURNING now()
MERGE INTO t USING (SELECT 1) s ON true WHEN MATCHED AND a THEN DELETE WHEN MATCHED THEN UPDATE SET a = 1 WHEN NOT MATCHED AND b THEN INSERT DEFAULT VALUES WHEN NOT MATCHED THEN INSERT (a) VALUES (now())
SELECT json_object('a': 1, 'b' VALUE c ABSENT ON NULL WITH UNIQUE KEYS RETURNING jsonb), json_array(1, 2), json_array(SELECT 1), json_arrayagg(a ORDER BY b), json_objectagg(a: b), a IS JSON OBJECT
