"""Who is at the other end: keys, certificates, TLS and MUNGE. Imported only on a site."""
