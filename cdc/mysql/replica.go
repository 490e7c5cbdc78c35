package mysql

import (
	"context"
	"slices"
)

// replicaUpdatesVariable names the setting by which a server logs what it applies for other servers.
func (s server) replicaUpdatesVariable() string {
	if s.variables["log_replica_updates"] != "" {
		return "log_replica_updates"
	}
	return "log_slave_updates"
}

func (s server) logsReplicaUpdates() bool { return s.on(s.replicaUpdatesVariable()) }

// replicaState is what a server applies for other servers.
type replicaState struct {
	active bool
	// applied is MariaDB's position in the logs of other servers. It shows what a replica has
	// applied even after it has stopped.
	applied string
}

// readReplication needs no grant beyond the documented ones. On MariaDB, SHOW SLAVE STATUS would.
func (s *Source) readReplication(ctx context.Context) (replicaState, error) {
	if s.on("wsrep_on") { // Galera applies the writes of its other nodes as a replica does
		return replicaState{active: true}, nil
	}
	if !s.mariaDB {
		statement := "SHOW SLAVE STATUS"
		if s.replicaUpdatesVariable() == "log_replica_updates" {
			statement = "SHOW REPLICA STATUS"
		}
		channels, err := s.pool.Query(ctx, statement)
		return replicaState{active: len(channels) > 0}, err
	}
	status, err := s.pool.Query(ctx, "SHOW GLOBAL STATUS WHERE Variable_name IN ('Slaves_running', 'Slave_running')")
	if err != nil {
		return replicaState{}, err
	}
	applied, err := s.pool.Query(ctx, "SELECT @@global.gtid_slave_pos")
	if err != nil {
		return replicaState{}, err
	}
	active := slices.ContainsFunc(status, func(row []string) bool { return row[1] != "0" && row[1] != "OFF" })
	return replicaState{active: active, applied: applied[0][0]}, nil
}

// replicaProblem is what to say of a replica that does not log what it applies.
func (s server) replicaProblem() (problem, fix string) {
	variable := s.replicaUpdatesVariable()
	return "the server is a replica, and " + variable + " is OFF, so its binlog lacks what it replicates",
		"add " + variable + "=ON to the server's configuration, and restart it; if a job has already synced from this server, run that job once with --recopy '.*'"
}
