// Every insert is a transaction of its own.
#include <sqlite3.h>
#include <unistd.h>

int main(void) {
    sqlite3 *db;
    sqlite3_stmt *insert;
    unlink("rows.db");
    sqlite3_open("rows.db", &db);
    sqlite3_exec(db, "create table rows(n)", 0, 0, 0);
    sqlite3_prepare_v2(db, "insert into rows values(?)", -1, &insert, 0);
    for (int i = 0; i < 1000; i++) {
        sqlite3_bind_int(insert, 1, i);
        sqlite3_step(insert); // slow
        sqlite3_reset(insert);
    }
    sqlite3_finalize(insert);
    return sqlite3_close(db);
}
