# Run at every build, as a script with SOURCE_DIR and OUTPUT. Leaves OUTPUT untouched unless the commit has changed.
set(commit "")
# Without this test, a copy inside someone else's repository would report that repository's commit.
if(EXISTS ${SOURCE_DIR}/.git)
  execute_process(COMMAND git -C ${SOURCE_DIR} describe --always --dirty --abbrev=12 --exclude=*
    OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(commit STREQUAL "")
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
namespace nibblebench {
const char* git_commit() { return "@commit@"; }
}
]])
