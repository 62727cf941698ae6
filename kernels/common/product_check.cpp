#include "nibblebench/common/product_check.hpp"
