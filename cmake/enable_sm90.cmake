# cmake -DFROM=IN.ptx -DTO=OUT.ptx -P enable_sm90.cmake
# Kernels write the few instructions that all of them use on sm_90 and later as comments, so that
# one compilation serves every GPU.
file(READ ${FROM} ptx)
string(REPLACE "// sm_90: " "" ptx "${ptx}")
string(REPLACE ".target sm_80" ".target sm_90" ptx "${ptx}")
file(WRITE ${TO} "${ptx}")
