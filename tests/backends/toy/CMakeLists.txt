# A whole back end in one folder, which only its test names. It is not installed.
syclone_backend(toy USES ops)
