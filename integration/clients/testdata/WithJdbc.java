import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.*;

public class WithJdbc {
    public static void main(String[] args) throws Exception {
        var url = URI.create(System.getenv("DATABASE_URL"));
        var login = url.getUserInfo().split(":");
        var jdbcUrl = "jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath();
        try (var conn = DriverManager.getConnection(jdbcUrl, login[0], login[1])) {
            var plain = conn.createStatement();
            plain.execute(Files.readString(Path.of("schema.sql")));
            print(conn.getMetaData().getPrimaryKeys(null, "public", "orders"));
            print(conn.getMetaData().getColumns(null, "public", "accounts", "%"));

            create(conn);
            read(conn);
            System.out.println(plain.executeUpdate("UPDATE accounts SET tier = 'paid' WHERE id % 4 = 0"));
            System.out.println(plain.executeUpdate("DELETE FROM accounts WHERE id > 18"));

            conn.setAutoCommit(false);
            transact(conn);
            plain.setFetchSize(7);
            print(plain.executeQuery(
                "SELECT a.*, item FROM accounts a JOIN orders o ON o.account_id = a.id ORDER BY a.id"));
            conn.commit();
        }
    }

    static void create(Connection conn) throws SQLException {
        var accounts = conn.prepareStatement("INSERT INTO accounts (id, name) VALUES (?, ?)");
        var orders = conn.prepareStatement(
            "INSERT INTO orders (account_id, item) VALUES (?, ?)", Statement.RETURN_GENERATED_KEYS);
        for (var insert : new PreparedStatement[] {accounts, orders}) {
            for (int id = 1; id <= 20; id++) {
                insert.setLong(1, id);
                insert.setString(2, "text " + id);
                insert.addBatch();
            }
            System.out.println(java.util.Arrays.toString(insert.executeBatch()));
        }
        for (var keys = orders.getGeneratedKeys(); keys.next(); ) {
            System.out.println(keys.getInt("account_id") + " " + (keys.getLong("id") > 0));
        }
    }

    // On its fifth run, a statement is prepared on the server and its results turn binary.
    static void read(Connection conn) throws SQLException {
        var byKey = conn.prepareStatement("SELECT * FROM accounts WHERE id = ?");
        var totals = conn.prepareStatement("SELECT count(*), sum(balance) FROM accounts WHERE id > ?");
        for (int id = 1; id <= 8; id++) {
            for (var select : new PreparedStatement[] {byKey, totals}) {
                select.setInt(1, id);
                print(select.executeQuery());
            }
        }
    }

    static void transact(Connection conn) throws SQLException {
        var plain = conn.createStatement();
        plain.execute("UPDATE accounts SET balance = balance - 5 WHERE id = 1");
        var savepoint = conn.setSavepoint();
        try {
            plain.execute("UPDATE accounts SET balance = 0; INSERT INTO accounts (id, name) VALUES (2, 'taken')");
        } catch (SQLException error) {
            System.out.println(error.getSQLState());
            conn.rollback(savepoint);
        }
        plain.execute("UPDATE accounts SET balance = balance + 1 WHERE id BETWEEN 2 AND 6");
        conn.commit();
    }

    static void print(ResultSet rows) throws SQLException {
        var columns = rows.getMetaData();
        while (rows.next()) {
            for (int i = 1; i <= columns.getColumnCount(); i++) {
                System.out.print(columns.getColumnTypeName(i) + "=" + rows.getString(i) + " ");
            }
            System.out.println();
        }
    }
}
