-- Run with psql 15 or newer, as a superuser, with DATABASE_PASSWORD in the environment.
-- Zupflow gets an ordinary role, since row-level security does not bind a superuser.
\getenv password DATABASE_PASSWORD
CREATE ROLE zupflow LOGIN PASSWORD :'password';
CREATE DATABASE zupflow OWNER zupflow ENCODING 'UTF8' TEMPLATE template0;
REVOKE ALL ON DATABASE zupflow FROM PUBLIC;
