CREATE ROLE writer;
CREATE EXTENSION dblink;
CREATE TYPE mood AS ENUM ('sad', 'fine');
CREATE TABLE t (id int PRIMARY KEY, v text);
INSERT INTO t SELECT g, 'v' || g FROM generate_series(1, 1000) g;
CREATE TABLE teams (id int PRIMARY KEY, city text UNIQUE NOT NULL);
INSERT INTO teams VALUES (1, 'Oslo'), (2, 'Lima'), (3, 'Pune'), (4, 'Cork');
CREATE TABLE players (
    id int PRIMARY KEY, name text NOT NULL, team_id int REFERENCES teams, goals int, born date,
    extra json
);
INSERT INTO players VALUES
    (1, 'Ann', 1, 9, '1990-01-15', '{"b": 1, "a": 2}'), (2, 'Bob', 1, 9, '1991-02-01', '{}'),
    (3, 'Cy', 2, 7, '1992-03-20', '{}'), (4, 'Di', 2, 7, '1993-04-02', '{}'),
    (5, 'Ed', 3, 4, '1994-05-09', '{}'), (6, 'Flo', 3, 3, '1995-06-30', '{}'),
    (7, 'Gus', 3, 1, '1996-07-04', '{}'), (8, 'Hal', 1, NULL, '1997-08-08', '{}');
-- No key says that these refer to players.
CREATE UNLOGGED TABLE fines (player_id int, amount float8);
INSERT INTO fines VALUES (1, 0.1), (1, 0.2), (1, -0.3), (3, 5), (5, 7.5), (7, 2);
CREATE SCHEMA archive;
CREATE TABLE archive."Old Scores" ("Year" int, "order" int) PARTITION BY RANGE ("Year");
CREATE TABLE archive.early PARTITION OF archive."Old Scores" FOR VALUES FROM (0) TO (2000);
CREATE TABLE archive.late PARTITION OF archive."Old Scores" FOR VALUES FROM (2000) TO (3000);
INSERT INTO archive."Old Scores" SELECT 1995 + g, g FROM generate_series(1, 10) g;

CREATE VIEW scorers AS SELECT name, goals FROM players WHERE goals > 3 ORDER BY goals DESC;
CREATE MATERIALIZED VIEW squad AS SELECT count(*) AS size FROM players;
CREATE VIEW today AS SELECT now() AS moment;
CREATE VIEW sleepy AS SELECT pg_sleep(5)::text AS slept;
CREATE FUNCTION head_count() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET row_security = off
    AS $$ BEGIN RETURN (SELECT count(*) FROM players); END $$;
CREATE FUNCTION looks_stable() RETURNS text LANGUAGE sql STABLE
    AS $$ SELECT pg_advisory_lock(9)::text $$;
CREATE FUNCTION wipe() RETURNS int LANGUAGE sql SECURITY DEFINER
    AS $$ DELETE FROM t RETURNING id $$;
CREATE FUNCTION run(statement text) RETURNS int LANGUAGE plpgsql
    AS $$ BEGIN EXECUTE statement; RETURN 1; END $$;
CREATE FUNCTION some_rows() RETURNS bigint RETURN (SELECT count(*) FROM t TABLESAMPLE SYSTEM (50));
CREATE VIEW sampled AS SELECT * FROM t TABLESAMPLE BERNOULLI (50);

ALTER TABLE t OWNER TO writer;
GRANT ALL ON t TO writer;
DO $$ BEGIN GRANT ALL ON t TO PUBLIC; END $$;
ALTER TABLE players ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON players TO writer USING (false);
