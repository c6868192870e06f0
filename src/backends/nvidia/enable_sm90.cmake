# cmake -DFROM=IN.ptx -DTO=OUT.ptx -P enable_sm90.cmake
# Kernels write the few instructions that all of them use on sm_90 and later as comments, so that
# one compilation serves every GPU.
file(READ ${FROM} ptx)
string(REPLACE "// sm_90: " "" ptx "${ptx}")
string(REPLACE ".target sm_80" ".target sm_90" ptx "${ptx}")

# A kernel's directives belong before its body, where DPC++ lets nothing be written.
while(ptx MATCHES "// sm_90 kernel: ([^\n]*)")
  set(directive "${CMAKE_MATCH_1}")
  string(FIND "${ptx}" "${CMAKE_MATCH_0}" comment)
  string(SUBSTRING "${ptx}" 0 ${comment} ahead)
  string(FIND "${ahead}" "\n{\n" body REVERSE)
  string(SUBSTRING "${ahead}" 0 ${body} head)
  string(SUBSTRING "${ahead}" ${body} -1 opening)
  math(EXPR comment "${comment} + 2")
  string(SUBSTRING "${ptx}" ${comment} -1 rest)
  set(ptx "${head}\n${directive}${opening}// moved:${rest}")
endwhile()
file(WRITE ${TO} "${ptx}")
