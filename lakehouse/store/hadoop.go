package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"
	kerberos "github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/keytab"
)

// conf reads Hadoop's files, which need not exist unless ConfDir names them.
func (s HDFSSettings) conf() (conf hadoopconf.HadoopConf, err error) {
	if s.ConfDir == "" {
		conf, err = hadoopconf.LoadFromEnvironment()
	} else {
		conf, err = hadoopconf.Load(s.ConfDir)
		if err == nil && conf == nil {
			err = fmt.Errorf("%s has no core-site.xml or hdfs-site.xml", s.ConfDir)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read Hadoop's configuration: %w", err)
	}
	merged := hadoopconf.HadoopConf{}
	maps.Copy(merged, conf)
	maps.Copy(merged, s.Overrides)
	return merged, nil
}

// connect takes a name service, a NameNode, or "" for the default.
func (s HDFSSettings) connect(authority string) (*cluster, error) {
	conf, err := s.conf()
	if err != nil {
		return nil, err
	}
	umask, err := strconv.ParseUint(cmp.Or(conf["fs.permissions.umask-mode"], "022"), 8, 9)
	if err != nil {
		return nil, fmt.Errorf("give hadoop.fs.permissions.umask-mode in octal: %w", err)
	}
	options := hdfs.ClientOptionsFromConf(conf)
	if service := conf.NamenodesForNameservice(authority); service != nil {
		options.Addresses = service
	} else if strings.Contains(authority, ":") {
		options.Addresses = []string{authority}
	} else if authority != "" {
		options.Addresses = []string{authority + ":8020"}
	}
	for i, address := range options.Addresses {
		options.Addresses[i] = strings.TrimPrefix(address, "hdfs://") // which Hadoop allows
	}
	dialer := &net.Dialer{Timeout: 20 * time.Second}
	options.User, options.NamenodeDialFunc, options.DatanodeDialFunc = HadoopUser(), dialer.DialContext, dialer.DialContext
	options.NamenodeReadTimeout, options.NamenodeWriteTimeout = time.Minute, time.Minute

	c := &cluster{umask: fs.FileMode(umask), logout: func() {}}
	if options.KerberosClient != nil {
		if options.KerberosClient, err = s.Login(); err != nil {
			return nil, Unavailable(err) // the KDC may be away
		}
		c.logout = options.KerberosClient.Destroy
	}
	c.Client, err = hdfs.NewClient(options)
	if err == nil {
		c.defaults, err = c.ServerDefaults()
	}
	if err != nil {
		c.close()
		return nil, Unavailable(fmt.Errorf("connect to %s; a name service needs HADOOP_CONF_DIR or hadoop-conf-dir: %w", strings.Join(options.Addresses, ", "), err))
	}
	return c, nil
}

// HadoopUser is whom a cluster without Kerberos takes this process for.
func HadoopUser() string {
	name := os.Getenv("HADOOP_USER_NAME")
	if account, err := user.Current(); name == "" && err == nil {
		name = account.Username
	}
	return cmp.Or(name, "lakesync")
}

// Login gets a Kerberos ticket with the keytab, or else takes the one that kinit left.
func (s HDFSSettings) Login() (client *kerberos.Client, err error) {
	var realms *config.Config
	text, err := ReadUserFile(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"))
	if err == nil {
		realms, err = config.NewFromString(string(text))
	}
	if _, partly := errors.AsType[config.UnsupportedDirective](err); err != nil && !partly {
		return nil, fmt.Errorf("the cluster uses Kerberos; set KRB5_CONFIG to its krb5.conf: %w", err)
	}
	if s.Keytab != "" {
		client, err = s.loginWithKeytab(realms)
	} else {
		client, err = loginWithTicket(realms)
	}
	if err != nil {
		return nil, fmt.Errorf("log in to Kerberos; run kinit, or check security.kerberos.login.keytab and security.kerberos.login.principal: %w", err)
	}
	return client, nil
}

func (s HDFSSettings) loginWithKeytab(realms *config.Config) (*kerberos.Client, error) {
	keys, err := keytab.Load(s.Keytab)
	if err != nil {
		return nil, err
	}
	name, realm, _ := strings.Cut(s.Principal, "@")
	// Active Directory refuses the negotiation of FAST.
	client := kerberos.NewWithKeytab(name, cmp.Or(realm, realms.LibDefaults.DefaultRealm), keys, realms, kerberos.DisablePAFXFAST(true))
	return client, client.Login()
}

func loginWithTicket(realms *config.Config) (*kerberos.Client, error) {
	tickets, err := credentials.LoadCCache(cmp.Or(strings.TrimPrefix(os.Getenv("KRB5CCNAME"), "FILE:"), "/tmp/krb5cc_"+strconv.Itoa(os.Getuid())))
	if err != nil {
		return nil, err
	}
	return kerberos.NewFromCCache(tickets, realms)
}
