"""What a query may do. A read-only transaction alone would let it do much harm."""

from psycopg.sql import SQL, Identifier

from sqlverdict.engines.postgres.address import ADMIN, FIRST_USER_OID, READER, VARIANT_READER
from sqlverdict.engines.postgres.cluster import Connection
from sqlverdict.errors import ServiceError

# They are not marked volatile, yet show other sessions, take locks, or differ from query to query.
_ALSO_REFUSED = (
    "^(pg_stat_|txid_|pg_current_|pg_cursor|pg_prepared_|pg_backend_pid|pg_postmaster_start_time"
    "|pg_conf_load_time|pg_listening_channels|pg_export_snapshot|pg_logical_|statement_timestamp"
    "|pg_get_object_address)"
)
# A dump's own functions are volatile unless it says otherwise. They stay, since they run with the
# reader's rights, and so cannot call these either.
_REFUSED = f"""
    (provolatile = 'v' OR proname ~ '{_ALSO_REFUSED}')
    AND proowner = '{ADMIN}'::regrole
"""
_READERS = f"{READER}, {VARIANT_READER}"

# Through the catalog, which is one statement for any number of objects.
_FORGET_GRANTS = f"""
    UPDATE pg_class SET relacl = NULL, relforcerowsecurity = false, relrowsecurity = false
        WHERE oid >= {FIRST_USER_OID} AND relnamespace <> 'sqlverdict'::regnamespace;
    UPDATE pg_attribute SET attacl = NULL WHERE attrelid >= {FIRST_USER_OID} AND attacl NOTNULL;
    UPDATE pg_namespace SET nspacl = NULL WHERE oid >= {FIRST_USER_OID} OR nspname = 'public';
    UPDATE pg_proc SET proacl = NULL, prosecdef = false, proconfig = (
            SELECT array_agg(one) FROM unnest(proconfig) one WHERE one !~ '^(role|row_security)=')
        WHERE oid >= {FIRST_USER_OID} AND proowner <> '{ADMIN}'::regrole;
    UPDATE pg_proc SET proacl = '{{{ADMIN}=X/{ADMIN}}}' WHERE {_REFUSED};
"""
# In a stable function, text runs only as a query: not as SET, nor as PREPARE, which would last.
_ONLY_QUERIES_FROM_TEXT = f"""
    UPDATE pg_proc SET provolatile = 's'
    WHERE provolatile = 'v' AND proowner <> '{ADMIN}'::regrole AND prosrc ~* '\\mexecute\\M'
"""
# No right is checked for a method of sampling, so the methods go to a schema that is closed.
# What is stored already parsed needs no name for them.
_NO_SAMPLING = f"""
    UPDATE pg_proc SET pronamespace = 'pg_toast'::regnamespace
        WHERE prorettype = 'tsm_handler'::regtype;
    UPDATE pg_proc SET proacl = '{{{ADMIN}=X/{ADMIN}}}'
        WHERE prosqlbody::text ~ 'TABLESAMPLECLAUSE';
    UPDATE pg_class SET relacl = NULL WHERE relkind = 'v' AND oid >= {FIRST_USER_OID}
        AND oid IN (SELECT ev_class FROM pg_rewrite WHERE ev_action::text ~ 'TABLESAMPLECLAUSE');
"""
_SCHEMAS = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'"
_POLICIES = "SELECT polname, polrelid::regclass::text FROM pg_policy"
_VIEWS = f"SELECT oid::regclass::text FROM pg_class WHERE relkind = 'v' AND oid >= {FIRST_USER_OID}"

_EXCESS = f"""
    WITH roles AS (SELECT * FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER'))
    SELECT format('%s is more than a plain role', rolname) FROM roles
        WHERE rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication OR rolbypassrls
            OR rolname NOT IN ('{READER}', '{VARIANT_READER}')
    UNION ALL SELECT format('%s may change %s', rolname, relname) FROM roles, pg_class c
        WHERE c.oid >= {FIRST_USER_OID} AND relkind IN ('r', 'p', 'v', 'm')
            AND has_table_privilege(roles.oid, c.oid, 'INSERT, UPDATE, DELETE, TRUNCATE')
    UNION ALL SELECT format('%s may call %s', rolname, proname) FROM roles, pg_proc p
        WHERE {_REFUSED} AND has_function_privilege(roles.oid, p.oid, 'EXECUTE')
    UNION ALL SELECT 'temporary files have no limit' WHERE current_setting('temp_file_limit') = '-1'
    LIMIT 1
"""


def create_readers(admin: Connection) -> None:
    admin.execute(f"CREATE ROLE {VARIANT_READER}")
    admin.execute(f"CREATE ROLE {READER} LOGIN NOINHERIT IN ROLE {VARIANT_READER}")
    admin.execute(f"ALTER ROLE {READER} SET default_transaction_read_only = on")
    admin.execute(f"ALTER ROLE {ADMIN} SET search_path = pg_catalog")


def admit_owner(admin: Connection, name: str) -> None:
    """The role that restores the database of the same name. `admin` is connected to that."""
    admin.execute(
        f"""
        REVOKE ALL ON DATABASE {name} FROM PUBLIC;
        GRANT ALL ON DATABASE {name} TO {name};
        GRANT CONNECT ON DATABASE {name} TO {READER};
        GRANT SET ON PARAMETER session_replication_role TO {name};
        ALTER SCHEMA public OWNER TO {name};
        CREATE SCHEMA sqlverdict
        """
    )


def lock_down(admin: Connection) -> None:
    """Whatever the dump has granted, the readers can then read everything, and do nothing else."""
    for policy, table in admin.execute(_POLICIES).fetchall():
        admin.execute(SQL("DROP POLICY {} ON {}").format(Identifier(policy), SQL(table)))
    admin.execute(_FORGET_GRANTS)
    admin.execute(_ONLY_QUERIES_FROM_TEXT)
    for (view,) in admin.execute(_VIEWS).fetchall():
        admin.execute(f"ALTER VIEW {view} SET (security_invoker)")
    for (schema,) in admin.execute(_SCHEMAS).fetchall():
        for what in ("USAGE ON SCHEMA", "SELECT ON ALL TABLES IN SCHEMA"):
            admin.execute(SQL(f"GRANT {what} {{}} TO {_READERS}").format(Identifier(schema)))
    admin.execute(_NO_SAMPLING)


def check_reader(reader: Connection) -> None:
    """Raises ServiceError if it, or a role that it can become, has any right that it should not."""
    reader.execute("SET search_path = pg_catalog")
    if found := reader.execute(_EXCESS).fetchone():
        raise ServiceError(f"PostgreSQL is not safe for untrusted queries: {found[0]}")
