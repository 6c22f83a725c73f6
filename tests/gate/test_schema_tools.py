"""A schema tool is judged by the database that its settings and its environment name."""

import pytest

REMOTE, LOCAL = "postgres://me:hunter2@db.example.com/app", "postgres://me@localhost:5432/app"
DRIZZLE = {"drizzle.config.ts": "export default { dbCredentials: { url: process.env.DATABASE_URL! } }"}
PRISMA = {"prisma/schema.prisma": 'datasource db {\n  url = env("POSTGRES_PRISMA_URL") // not DATABASE_URL\n}'}
MANAGE = {"manage.py": 'os.environ.setdefault("DJANGO_SETTINGS_MODULE", "site.settings")'}
KNEX = {"knexfile.js": "{\n development: {client: 'sqlite3'},\n production: {connection: process.env.DATABASE_URL}\n}"}
LOADS_LOCAL = "config({ path: '.env.local' }); url: process.env.DATABASE_URL"
ENV = {".env": "DATABASE_URL=URL"}


@pytest.fixture(autouse=True)
def no_database_of_the_developers(monkeypatch):
    for name in ("DATABASE_URL", "DB_URL", "DB_HOST", "NODE_ENV", "RAILS_ENV", "APP_ENV"):
        monkeypatch.delenv(name, raising=False)


def write(project, files, url):
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        text = text.replace("=URL", f"={url}").replace("<URL>", url)
        (project / name).write_text(text.replace("<HOST>", "db.example.com" if url == REMOTE else "127.0.0.1"))


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("drizzle-kit push --force", DRIZZLE | ENV),
        ("npm run db:push", DRIZZLE | ENV | {"package.json": '{"scripts": {"db:push": "drizzle-kit push --force"}}'}),
        (
            "npx drizzle-kit migrate",
            {"drizzle.config.ts": LOADS_LOCAL, ".env.local": 'export DATABASE_URL="<URL>"\r\n'},
        ),
        ("npx drizzle-kit push", ENV | {"drizzle.config.ts": LOADS_LOCAL, ".env.local": f"DATABASE_URL={LOCAL}"}),
        ("drizzle-kit push --config x.ts", {"x.ts": "dbCredentials: { host: '<HOST>' }"}),
        ("cd api && drizzle-kit push", ENV | {"api/drizzle.config.ts": "url: env.DATABASE_URL ?? 'file:dev.db'"}),
        ("npx prisma migrate dev", PRISMA | {".env": f"DATABASE_URL={LOCAL}\nPOSTGRES_PRISMA_URL=URL"}),
        ("NODE_ENV=test prisma db push", {".env": "H=<HOST>\nDATABASE_URL=mysql://me@${H}/app"}),
        (
            "npx dotenv -e .env.other -- prisma db push",
            {".env": f"DATABASE_URL={REMOTE}", ".env.other": "DATABASE_URL=URL"},
        ),
        ("alembic upgrade head", {"alembic.ini": "[alembic]\nsqlalchemy.url = <URL>"}),
        ("uv run alembic upgrade head", ENV | {"alembic/env.py": "url = settings.database_url"}),
        ("python manage.py migrate", MANAGE | ENV | {"site/settings.py": "dj_database_url.config('sqlite:///a')"}),
        ("bin/rails db:migrate", {".env": f"DATABASE_URL={REMOTE}", ".env.development": "DATABASE_URL=URL"}),
        ("RAILS_ENV=test bin/rails db:drop", ENV | {"config/database.yml": "test:\n  adapter: sqlite3"}),
        ("php artisan migrate", {".env": "DB_HOST=<HOST>"}),
        ("flyway migrate", {"flyway.conf": "flyway.url=jdbc:postgresql://<HOST>/app"}),
        ("goose up", {".env": "GOOSE_DBSTRING=URL"}),
        ("dbmate up", ENV),
        ("sqlx migrate run", ENV),
    ],
    ids=range(19),
)
def test_it_is_held_for_another_host_and_passes_for_this_one(judge, project, command, files):
    write(project, files, REMOTE)
    hold = judge(command)
    assert "(db.example.com, by " in hold.why and "hunter2" not in hold.why
    write(project, files, LOCAL)
    assert judge(command) is None


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (f"DATABASE_URL={LOCAL} drizzle-kit push", DRIZZLE | ENV),
        (f"dbmate --url {LOCAL} up", ENV),
        ("drizzle-kit generate", DRIZZLE | ENV),
        ("drizzle-kit push", ENV | {"drizzle.config.ts": "dialect: 'sqlite', dbCredentials: { url: './dev.db' }"}),
        ("drizzle-kit push", DRIZZLE | {".env": f"# DATABASE_URL=URL\nDATABASE_URL={LOCAL}\nPROD_URL=URL"}),
        ("prisma db push", {".env": "DATABASE_URL=file:./dev.db", ".env.production": "DATABASE_URL=URL"}),
        ("prisma db push", {".env": "DATABASE_URL=postgres://me@pg:5432/app"}),
        ("knex migrate:latest", KNEX | ENV),
        ("sequelize db:migrate:status", ENV),
        ("python manage.py migrate", MANAGE | ENV | {"site/settings.py": "'ENGINE': 'django.db.backends.sqlite3'"}),
        ("python manage.py migrate", MANAGE | {"site/settings.py": "env('EMAIL_HOST')", ".env": "EMAIL_HOST=<HOST>"}),
        ("RAILS_ENV=test rails db:migrate", ENV | {".env.test": f"DATABASE_URL={LOCAL}"}),
        ("supabase db reset", ENV),  # it resets its own containers, whatever DATABASE_URL says
        ("supabase db push --local", ENV),
        (f"supabase db reset --db-url {LOCAL}", ENV),
    ],
    ids=range(15),
)
def test_another_host_that_it_will_not_reach_holds_nothing(judge, project, command, files):
    write(project, files, REMOTE)
    assert judge(command) is None


@pytest.mark.parametrize("target", ["--linked", f"--db-url {REMOTE}", '--db-url "$DATABASE_URL"'])
def test_supabase_is_held_where_it_is_sent_elsewhere(judge, target):
    assert judge(f"npx supabase db reset {target}")


def test_the_environment_that_the_agent_inherits_goes_before_a_file(judge, project, monkeypatch):
    write(project, DRIZZLE | ENV, LOCAL)
    monkeypatch.setenv("DATABASE_URL", REMOTE)
    assert "by DATABASE_URL)" in judge("drizzle-kit push").why


def test_a_client_reaches_the_host_that_it_inherits(judge, monkeypatch):
    monkeypatch.setenv("PGHOST", "db.example.com")
    assert judge("psql -c 'insert into t values (1)'")
    assert not judge("psql -h localhost -c 'insert into t values (1)'; mysql -e 'insert into t values (1)'")
