# The flags of all that is compiled for sm_90a.
set(sm90_flags -DSYCLONE_HOPPER "-DSYCLONE_MATRIX_UNIT=\"backends/nvidia/sm90/matrix_unit.hpp\"")
